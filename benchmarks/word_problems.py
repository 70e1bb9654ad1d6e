"""Seeded word problems of varied length, which share no more than real questions would."""

import random
from collections.abc import Iterator

_PLACES = ("bakery", "school", "garden centre", "library", "workshop", "farm", "museum", "market")
_SIZES = ("A small", "One busy", "The old", "Our local", "Their new", "Every", "This", "That quiet")
_THINGS = ("boxes", "tickets", "apples", "pencils", "chairs", "candles", "books", "baskets")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_CHANGES = (
    ("On {day} it buys {count} more {things} from a supplier in the next town.", 1),
    ("On {day}, visitors take {count} of the {things} home with them.", -1),
    ("A delivery of {count} {things} arrives early on {day} morning.", 1),
    ("By {day} evening, {count} {things} turn out to be damaged and are thrown away.", -1),
)


def word_problems() -> Iterator[tuple[str, str]]:
    """Questions, each with its worked answer, without end."""
    rng = random.Random(0)
    while True:
        things, total = rng.choice(_THINGS), rng.randint(200, 900)
        sentences = [f"{rng.choice(_SIZES)} {rng.choice(_PLACES)} has {total} {things}."]
        working = []
        for day in _DAYS[: rng.randint(1, len(_DAYS))]:
            (sentence, sign), count = rng.choice(_CHANGES), rng.randint(2, 30)
            sentences.append(sentence.format(day=day, count=count, things=things))
            working.append(f"{total} {'+' if sign > 0 else '-'} {count} = {total + sign * count}.")
            total += sign * count
        question = " ".join([*sentences, f"How many {things} are there then?"])
        yield question, " ".join([*working, f"The answer is {total}."])
