"""Checks a profile against the GPU catalogue and the fleet."""

import difflib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from deskfit.model.fields import Path
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.data import Card
from deskfit.profiles.gpu.devices import Device
from deskfit.profiles.gpu.naming import REPLICATED, model_key
from deskfit.profiles.gpu.spec import OFFERS, Gpu
from deskfit.profiles.hardware import Hardware, objection
from deskfit.profiles.schema import DesktopProfile

PROFILE_PATH = ("metadata", "labels", PROFILE_LABEL)


class ProfileFindings(NamedTuple):
    for_profile: tuple[Finding, ...]
    for_pods: tuple[Finding, ...]  # those that a Pod's author should hear too, at the Pod's label


def check_profile(hardware: Hardware, profile: DesktopProfile, shown: list[Device]) -> ProfileFindings:
    """Checks each GPU section of a profile against the catalogue and `shown`, the fleet's devices."""
    found: list[Finding] = []
    told: list[Finding] = []
    for tier, gpu in enumerate(profile.spec.tiers):
        if gpu is None:
            continue
        at = ("spec", "fallback", "gpus", tier - 1) if tier else ("spec", "gpu")
        checked = [*_check_gpu(hardware, gpu, shown, at), *_in_other_modes(gpu, shown, at)]
        found += checked
        told += filter(_concerns_pods, checked)
    for_pods = (replace(each, path=PROFILE_PATH, message=f"profile {profile.name}: {each.message}") for each in told)
    return ProfileFindings(tuple(found), tuple(for_pods))


def _concerns_pods(finding: Finding) -> bool:
    """Whether to show a finding to a Pod's author too. A harmless unused model concerns only the profile's."""
    harmless = (RuleId.INVALID_PROFILE, Severity.WARNING), (RuleId.GPU_MODEL_UNUSABLE, Severity.NOTE)
    return (finding.rule, finding.severity) not in harmless


def _in_other_modes(gpu: Gpu, shown: list[Device], at: Path) -> Iterator[Finding]:
    has_seats = any(objection(gpu, device) is None for device in shown)
    for index, model in enumerate(gpu.models if not gpu.uses_dra else ()):
        modes = {device.sharing for device in shown if model_key(model) in device.names}
        if modes and gpu.sharing not in modes:
            offered = " or ".join(sorted(OFFERS[mode] for mode in modes))
            message = f"{model} is never used: the nodes that have it offer {offered}, not {OFFERS[gpu.sharing]}"
            hint = "to use it as it is, give it a section of its own under fallback.gpus"
            # A fleet that shares some of the listed cards and keeps others whole does so on purpose.
            severity = Severity.NOTE if has_seats and modes == {"exclusive"} else Severity.WARNING
            yield Finding(RuleId.GPU_MODEL_UNUSABLE, severity, (*at, "models", index), message, hints=(hint,))


def _check_gpu(hardware: Hardware, gpu: Gpu, shown: list[Device], at: Path) -> Iterator[Finding]:
    """Finds unknown and unfit models in a GPU section. A suitable device in the fleet overrules the catalogue."""
    for field, models in (("models", gpu.models), ("preferredModels", gpu.preferred_models)):
        for index, model in enumerate(models):
            # DRA drivers publish no labels, so the nodes cannot show a model there.
            on_nodes = gpu.uses_dra or any(model_key(model) in device.names for device in shown)
            if not on_nodes and not _cards(hardware, gpu, model):
                yield _unknown(hardware, model, shown, (*at, field, index))
    working = {name for device in shown if objection(gpu, device) is None for name in device.names}
    misfits = [
        (index, misfit)
        for index, model in enumerate(gpu.models)
        if model_key(model) not in working and (misfit := _misfit(gpu, model, _cards(hardware, gpu, model)))
    ]
    for index, (field, reason) in misfits:
        if len(misfits) == len(gpu.models):
            yield Finding(RuleId.INVALID_PROFILE, Severity.ERROR, (*at, field), reason)
        else:
            yield Finding(
                RuleId.INVALID_PROFILE, Severity.WARNING, (*at, "models", index), f"{reason}, so it is never used"
            )
    for index, model in enumerate(gpu.preferred_models):
        if gpu.models and not any(_overlap(hardware, gpu, model, allowed) for allowed in gpu.models):
            message = f"{model} is in preferredModels, but not among the allowed models"
            yield Finding(RuleId.INVALID_PROFILE, Severity.ERROR, (*at, "preferredModels", index), message)
    if gpu.sharing == "time-slicing" and gpu.floor:
        message = f"time-slicing does not enforce the share of {gpu.min_memory}: one desktop can take all of a card"
        yield Finding(RuleId.SHARE_NOT_ENFORCED, Severity.NOTE, (*at, "minMemory"), message)


def _cards(hardware: Hardware, gpu: Gpu, model: str) -> list[Card]:
    catalogue = hardware.catalogue
    vgpu = naming.parse_vgpu(model.upper()) if gpu.sharing == "vgpu" else None
    return catalogue.named(model) or (catalogue.behind_vgpu(vgpu.board) if vgpu else [])


def _overlap(hardware: Hardware, gpu: Gpu, one: str, other: str) -> bool:
    same = model_key(naming.without_build(one)) == model_key(naming.without_build(other))
    return same or not set(_cards(hardware, gpu, one)).isdisjoint(_cards(hardware, gpu, other))


def _unknown(hardware: Hardware, model: str, shown: list[Device], path: tuple[str | int, ...]) -> Finding:
    names = {model_key(name): name for card in hardware.catalogue.cards for name in (card.family, card.name) if name}
    names = {model_key(device.model): device.model for device in shown if device.model} | names
    nearest = [names[key] for key in difflib.get_close_matches(model_key(model), names, 3, 0.5)]
    advice = f"; nearest: {', '.join(nearest)}" if nearest else ""
    message = f"neither the catalogue nor the fleet knows the GPU model {model}{advice}"
    hint = "if the name is right, add the card under gpu.cards in the settings"
    return Finding(RuleId.UNKNOWN_GPU_MODEL, Severity.WARNING, path, message, hints=(hint,))


def _misfit(gpu: Gpu, model: str, cards: list[Card]) -> tuple[str, str] | None:
    """Returns the field at fault and the reason, if no variant of a known model can meet the profile."""
    reasons = [_card_misfit(gpu, model, card) for card in sorted(cards, key=lambda card: -card.memory)]
    return reasons[0] if reasons and all(reasons) else None


def _card_misfit(gpu: Gpu, model: str, card: Card) -> tuple[str, str] | None:
    size = naming.format_size(card.memory)
    if card.vendor != gpu.vendor:
        return "vendor", f"{model} is made by {card.vendor}, but vendor is {gpu.vendor}"
    if gpu.sharing == "mig" and not card.mig:
        return "sharing", f"{model} has no MIG, but sharing is mig"
    plain = [profile.partition("gb")[0] for profile in card.mig]
    if gpu.slice and gpu.slice.partition("gb")[0].rpartition("c.")[2] not in plain:
        return (
            "migProfile",
            f"{model} has no migProfile {gpu.mig_profile}; it has {'gb, '.join(dict.fromkeys(plain))}gb",
        )
    if card.memory < gpu.floor:
        return "minMemory", f"{model} has {size}, less than minMemory {gpu.min_memory}"
    if gpu.sharing in REPLICATED and card.memory < 2 * gpu.floor:
        return "minMemory", f"{model} has {size}, so even half of it is less than minMemory {gpu.min_memory}"
    if gpu.graphics and not card.graphics:
        return "graphics", f"{model} is a compute card and cannot render, but graphics is true"
    if gpu.encoder and not card.encoder:
        return "encoder", f"{model} has no video encoder, but encoder is true"
    return None
