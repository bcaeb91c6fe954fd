"""Writes three files of an invented payroll feed into an inbox: a full file, its changes, and a later full file.

python make_files.py [PEOPLE] [FOLDER]
"""

import random
import sys
from pathlib import Path

LAST_NAMES = ["Aspen", "Hazel", "Larch", "Maple", "Rowan", "Sorrel", "Willow", "Yew"]
FIRST_NAMES = ["Ada", "Bo", "Dev", "Ines", "Kai", "Mira", "Noor", "Zoë"]
WARDS = 12


def write(folder: Path, kind: str, day: str, sequence: int, records: list[str]) -> None:
    random.Random(sequence).shuffle(records)
    lines = [f"HDR~{sequence}", *records, f"TRL~{len(records) + 2}", ""]
    (folder / f"ROSTER_{kind}_{day}_{sequence:04}.DAT").write_text("\n".join(lines), encoding="utf-8")


def person(number: int, start: str = "20250101", renamed: bool = False) -> str:
    return f"PRA~{number}~{start}~{LAST_NAMES[(number + renamed) % 8]}~{FIRST_NAMES[number // 8 % 8]}"


def assignment(number: int, start: str = "20250101", promoted: bool = False) -> str:
    return f"ASA~{1000 + number}~{start}~~{number}~{number % WARDS + 1}~B{number % 5 + 2 + promoted}"


def main(people: int, folder: Path) -> None:
    """Of every ten people, the first marries, the second is promoted, the third never starts and the fourth leaves."""
    folder.mkdir(parents=True, exist_ok=True)
    everyone = range(1, people + 1)
    lasting = [f"ORA~{ward}~Ward {ward}" for ward in range(1, WARDS + 1)] + [person(number) for number in everyone]
    changes = [person(number, "20260214", renamed=True) for number in everyone[::10]]
    changes += [assignment(number, "20260201", promoted=True) for number in everyone[1::10]]
    staying = [assignment(number) for number in everyone if number % 10 not in (3, 4)]
    write(folder, "F", "20260101", 1, lasting + [assignment(number) for number in everyone])
    write(folder, "C", "20260120", 2, changes + [f"ASD~{1000 + number}" for number in everyone[2::10]])
    write(folder, "F", "20260301", 3, lasting + changes + staying)


if __name__ == "__main__":
    main(
        int(sys.argv[1]) if sys.argv[1:] else 40,
        Path(sys.argv[2]) if sys.argv[2:] else Path(__file__).with_name("inbox"),
    )
