"""Runs the commands of docs/walkthrough.md in their order, with real Helm, the chart and the scheduler."""

import os
import re
import subprocess

from testbed import chart, tool, wait_for
from testbed.release import Release
from tests.support.files import DESKFIT, ROOT
from tests.support.seats import GPU, SHARED, gpu_of, t4, whole_l4

BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL)


def test_from_a_fleet_to_a_queued_desktop_and_ci(plane, tmp_path):
    plane.add_nodes([whole_l4("l4"), t4("t4")])
    (tmp_path / "charts").symlink_to(chart.CHART.parent)
    folders = [DESKFIT.parent, tool("helm").parent, tool("kubectl").parent, os.environ["PATH"]]
    environment = {"PATH": os.pathsep.join(map(str, folders)), "KUBECONFIG": str(plane.kubeconfig)}
    environment |= {"HOME": str(tmp_path), "REGISTRY": "registry.example"}

    def bash(script):
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    init, profile, install, first, more, free, ci = BLOCKS
    helm_install, apply_profiles = install.splitlines()

    class AsWritten(Release):
        def _helm(self, *_):
            """There is no kubelet to wait for, and the Service needs a port of its own."""
            bash(helm_install.replace("--wait", f"--set service.port={self.port}"))

    bash(init)
    assert len(list(tmp_path.glob("drafts/*.yaml"))) == 2
    assert "design: 3 of 3 seats free" in bash(profile)
    with AsWritten(plane) as release:
        release.start_controller()
        bash(apply_profiles)
        wait_for(lambda: plane.get("DesktopProfile", "design").get("status"), "the profile to be seen")
        bash(first)
        assert "this Pod is queued" in bash(more)
        bash(free)
        assert [gpu_of(plane.get("Pod", name, "default")) for name in ("ann", "bob", "cy")] == [SHARED, SHARED, GPU]
        assert "Deployment default/desk: waits" in bash(ci)
