"""Which entry of a keypoint source belongs to which photo, when they were listed from different folders."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from unicodedata import normalize

from smplifyx_cam.errors import InputError


def match_photos(
    photos: Sequence[PurePath], entries: Sequence[PurePath], names_for: Callable[[PurePath], Iterable[str]]
) -> dict[PurePath, int | InputError]:
    """Each photo's index in `entries`, or why that is ambiguous. Photos with no entry are left out.

    An entry matches if it has one of `names_for(photo)`, and the folders of one path end the other's. Equal
    folders come first, then earlier names. An entry that suits two photos equally goes to neither.
    """
    by_name = defaultdict(list)
    for index, entry in enumerate(entries):
        by_name[_folded(entry.name)].append((index, entry.parts[:-1]))

    matches: dict[PurePath, int | InputError] = {}
    claims = defaultdict(list)
    for photo in photos:
        folders = photo.parts[:-1]
        ranked = sorted(
            (
                (theirs != folders, -min(len(theirs), len(folders)), preference, entries[index].name != name),
                index,
            )
            for preference, name in enumerate(names_for(photo))
            for index, theirs in by_name.get(_folded(name), ())
            if all(_folded(a) == _folded(b) for a, b in zip(theirs[::-1], folders[::-1], strict=False))
        )
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            first, second = (entries[index] for _, index in ranked[:2])
            matches[photo] = InputError(f"Both {first} and {second} could hold the keypoints of {photo}.")
        elif ranked:
            claims[ranked[0][1]].append((ranked[0][0], photo))

    for index, claimants in claims.items():
        best = min(rank for rank, _ in claimants)
        winners = [photo for rank, photo in claimants if rank == best]
        for photo in winners:
            matches[photo] = (
                index
                if len(winners) == 1
                else InputError(
                    f"The keypoints of {entries[index]} could be for {winners[0]} or {winners[1]}."
                )
            )
    return matches


def _folded(name: str) -> str:
    """Names differ in case and in how accents are stored once they have crossed file systems."""
    return normalize("NFC", name).casefold()
