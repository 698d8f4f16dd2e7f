"""Finds the cards behind a label's value, and the values that stand for a card."""

from collections.abc import Iterable
from dataclasses import replace

from deskfit.model.fields import Json
from deskfit.profiles.gpu.data import Card, Scheme, shipped
from deskfit.profiles.gpu.naming import model_key, without_build


class Catalogue:
    def __init__(self, additions: Iterable[Json] = ()) -> None:
        """Indexes the shipped cards and additions. One with a known name overrides fields, and adds spellings."""
        cards = {model_key(entry["name"]): Card(**entry) for entry in shipped("cards")}
        self._unspelt = set()
        for entry in additions:
            key = model_key(entry["name"])
            if known := cards.get(key):
                spellings = dict(known.spellings)
                for scheme, values in entry.get("spellings", {}).items():
                    spellings[scheme] = [*spellings.get(scheme, ()), *values]
                cards[key] = replace(known, **{**entry, "name": known.name, "spellings": spellings})
            else:
                cards[key] = Card(**entry)
                if not entry.get("spellings"):
                    self._unspelt.add(cards[key])
        self.cards = list(cards.values())
        self._shipped_schemes = {entry["name"] for entry in shipped("schemes")}
        self._spelt: dict[tuple[str, str], list[Card]] = {}
        self._named: dict[str, list[Card]] = {}
        self._boards = {model_key(board): card for card in self.cards for board in card.vgpu}
        for card in self.cards:
            for key in card.keys:
                self._named.setdefault(key, []).append(card)
        names = set(self._named)
        for card in self.cards:
            for scheme, values in card.spellings.items():
                for value in values:
                    self._spelt.setdefault((scheme, value), []).append(card)
                    # A site's own value, such as "large", means nothing under another label.
                    if scheme in self._shipped_schemes and model_key(value) not in names:
                        self._named.setdefault(model_key(value), []).append(card)

    def find(self, scheme: Scheme, value: str) -> list[Card]:
        """Returns the cards behind a model label's value: several, if it does not tell the variants apart."""
        return (
            self._spelt.get((scheme.spelt_like or scheme.name, value))
            or self.named(value)
            or self.named(without_build(value))
        )

    def named(self, model: str) -> list[Card]:
        return self._named.get(model_key(model), [])

    def behind_vgpu(self, board: str) -> list[Card]:
        card = self._boards.get(model_key(board))
        return [card] if card else self.named(board.replace("GRID-RTX-", ""))

    def spellings(self, scheme: Scheme, card: Card) -> list[str]:
        """Returns the values of a scheme's model label for a card; empty if the platform does not offer it."""
        name = scheme.spelt_like or scheme.name
        if name in card.spellings:
            return card.spellings[name]
        if name in self._shipped_schemes and card not in self._unspelt:
            return []
        return [value for model in (card.name, card.family) if model for value in scheme.guesses(model)]
