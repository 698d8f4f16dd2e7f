# Only counts the domains among the nodes of the right model and memory.
package system

pod_labels := input.request.object.spec.template.metadata.labels

profile := data.profiles[pod_labels["deskfit.io/profile"]]

domains contains labels[profile.key] if {
	some node in data.nodes
	labels := node.metadata.labels
	labels["nvidia.com/gpu.product"] in profile.products
	to_number(labels["nvidia.com/gpu.memory"]) >= profile.memory
}

default allowed := true

allowed := false if {
	count(domains) < input.request.object.spec.replicas
	profile.required
}

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": {"uid": input.request.uid, "allowed": allowed},
}
