"""Normalization of `Predictor`'s references: images of a known person at a known age."""

import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from relage.constants import MAX_AGE, MAX_PERSON_REFERENCES
from relage.errors import RelageError
from relage.faces.decode import ImageSource

type Person = Sequence[tuple[ImageSource, float]]  # images, each with the age in it
type References = Person | Mapping[Any, Person]  # by path


class Reference(NamedTuple):
    name: str  # for error messages
    image: ImageSource
    age: float


class People(NamedTuple):
    """The distinct lists of references, and which one applies to an image."""

    references: list[list[Reference]]
    index_by_path: dict[Path, int] | None  # None: the only list applies to every image

    def find_index(self, path: str | None) -> int | None:
        """Return the index into `references` for an image, or None if it has none."""
        if self.index_by_path is None:
            return 0 if self.references else None
        return self.index_by_path.get(Path(path).resolve()) if path else None


def parse_references(references: References | None) -> People:
    """Validate the ages. Paths that map to the same list object have it encoded only once."""
    if not isinstance(references, Mapping):
        person = _parse_person([] if references is None else references)
        return People([person] if person else [], None)
    distinct = {id(person): person for person in references.values() if person}
    indices = {key: index for index, key in enumerate(distinct)}
    if not all(isinstance(path, str | os.PathLike) for path in references):
        raise RelageError("The keys of a references mapping must be the paths of images.")
    return People(
        [_parse_person(person) for person in distinct.values()],
        {Path(path).resolve(): indices[id(each)] for path, each in references.items() if each},
    )


def _parse_person(person: Any) -> list[Reference]:
    is_sequence = isinstance(person, list | tuple)
    if not (is_sequence and all(isinstance(p, list | tuple) and len(p) == 2 for p in person)):
        raise RelageError(f"references must be a list of (image, age), got {person!r:.100}.")
    if len(person) > MAX_PERSON_REFERENCES:
        raise RelageError(
            f"A person has {len(person):,} references, and the limit is {MAX_PERSON_REFERENCES}."
        )
    references = []
    for index, (image, age) in enumerate(person):
        name = (
            repr(os.fspath(image)) if isinstance(image, str | os.PathLike) else f"at index {index}"
        )
        if isinstance(age, bool) or not (isinstance(age, Real) and 0 <= float(age) <= MAX_AGE):
            raise RelageError(
                f"The reference {name} has the age {age!r:.40}, not a number from 0 to {MAX_AGE}."
            )
        references.append(Reference(name, image, float(age)))
    return references
