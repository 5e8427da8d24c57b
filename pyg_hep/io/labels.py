"""A file's labels as classes, and its view numbers as names."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pyg_hep.io.options import MAX_VIEWS
from pyg_hep.io.reader import Reader
from pyg_hep.schema import NONE, NOVA_CLASSES, NOVA_VIEWS, WIRE_VIEWS

__all__ = ["NOVA_CODES", "Labels", "is_whole", "view_names"]

# NOvA's codes: none, electron, muon, proton, neutron, pion, pi0, photon, mostly hadronic,
# mostly electromagnetic, mostly muon, unknown.
_CLASS_OF_CODE = (0, 2, 1, 3, NONE, 5, NONE, 4, 3, 2, 1, NONE)
_INVALID = -2


class Labels:
    """The class of each of a file's labels, which are whole numbers or words.

    Args:
        classes: The class names.
        meanings: The class number of each label, as lower-case text. -1 is unlabelled.
        others: The class of any other label. By default such a label is an error.
    """

    def __init__(
        self, classes: Sequence[str], meanings: Mapping[str, int], others: int = _INVALID
    ) -> None:
        self.classes = tuple(classes)
        self.meanings = dict(meanings)
        self.others = others

    @classmethod
    def named(cls, classes: Sequence[str]) -> Labels:
        """A label is a class's name."""
        meanings = {name.casefold(): number for number, name in enumerate(classes)}
        return cls(classes, {str(NONE): NONE, "": NONE} | meanings)

    @classmethod
    def numbered(cls, classes: Sequence[str]) -> Labels:
        """A label is a class's number, or else its name."""
        numbers = {str(number): number for number in range(len(classes))}
        return cls(classes, cls.named(classes).meanings | numbers)

    def chosen(self, reader: Reader, any_word: bool = False) -> Labels:
        """The user's classes: labels for each name, some of our names, or names for 0, 1, ...

        With `any_word` a label may be a word that we do not know, since another file may have it.
        """
        wanted = reader.options.classes
        known = {name.casefold() for name in self.classes}
        if wanted is None:
            return self
        if not isinstance(wanted, Mapping):
            others = [n for n in wanted if n.casefold() not in known and not is_whole(n)]
            if not any_word and len(others) == len(wanted):
                return Labels.numbered(wanted)
            if not any_word and others:
                raise reader.file.error(
                    f"classes: {others[0]} is none of {', '.join(self.classes)}, as the other "
                    f"names are; leave it out, or give each class's labels as NAME=LABEL,LABEL"
                )
            wanted = {name: (name,) for name in wanted}
        new = {label.casefold(): n for n, labels in enumerate(wanted.values()) for label in labels}
        for label in () if any_word else new:
            if label not in known and not label.isdecimal():
                raise reader.file.error(
                    f"classes: {label} is neither a label, as a number with no sign, nor one of "
                    f"{', '.join(self.classes)}"
                )
        # One of our class names stands for all the labels that mean it.
        by_name = [*(new.get(name.casefold(), NONE) for name in self.classes), NONE, NONE]
        kept = {label: by_name[old] for label, old in self.meanings.items()}
        kept |= {label: number for label, number in new.items() if label not in known}
        return Labels(list(wanted), kept, by_name[self.others])

    def of_distinct(self, labels: Sequence[object]) -> NDArray:
        """The classes of a few labels. One that has no meaning gives a number under -1."""
        texts = (str(label).strip().casefold() for label in labels)
        return np.array([self.meanings.get(text, self.others) for text in texts], np.int64)

    def of(self, label: NDArray, reader: Reader, first: int, name: str) -> NDArray:
        """The classes of whole numbers, which are the column `name` from event `first` on."""
        low = int(label.min(initial=0))
        high = int(label.max(initial=0))
        if high - low < 256:
            found = self.of_distinct(range(low, high + 1)).take(label - low if low else label)
        else:
            distinct, inverse = np.unique(label, return_inverse=True)
            found = self.of_distinct(distinct.tolist())[inverse]
        cause = f"the {name} {{}}, which is none of its classes; name them with --classes"
        reader.refuse(found < NONE, first, cause, label)
        return found


def is_whole(text: str) -> bool:
    """Whether a label is a whole number, and not a word."""
    return text.removeprefix("-").isdecimal()


NOVA_CODES = Labels(NOVA_CLASSES, {str(code): n for code, n in enumerate(_CLASS_OF_CODE)})


def view_names(count: int, reader: Reader, stored: Sequence[str] | None = None) -> tuple[str, ...]:
    """The user's names, or else the file's, or else the usual ones for that many views."""
    if not 0 < count <= MAX_VIEWS:
        raise reader.file.error(f"has {count} views, but the limit is 1 to {MAX_VIEWS}")
    usual = {2: NOVA_VIEWS, 3: WIRE_VIEWS}.get(count, [f"view{n}" for n in range(count)])
    names = tuple(reader.options.views or stored or usual)
    if len(set(names)) != count or len(names) != count:
        raise reader.file.error(f"has {count} views, but their names are {', '.join(names)}")
    return names
