"""The example arena's questions, each with the words that make an answer right."""

import re
from typing import NamedTuple

# For each wording: its subjects, as "subject=answer" or "subject=answer/other answer".
_WORDED = {
    "What is the capital of {}?": """
        France=Paris, Japan=Tokyo, Italy=Rome, Spain=Madrid, Egypt=Cairo, Canada=Ottawa,
        Australia=Canberra, Kenya=Nairobi, Peru=Lima, Norway=Oslo, Poland=Warsaw, Greece=Athens,
        Turkey=Ankara, Portugal=Lisbon, Thailand=Bangkok, Ireland=Dublin, Hungary=Budapest,
        Cuba=Havana, Morocco=Rabat, Vietnam=Hanoi, Finland=Helsinki, Austria=Vienna,
        Nigeria=Abuja, Chile=Santiago, Ghana=Accra""",
    "In which country is {}?": """
        Munich=Germany, Osaka=Japan, Milan=Italy, Toronto=Canada, Mumbai=India, Lyon=France,
        Seville=Spain, Shanghai=China, Porto=Portugal, Zurich=Switzerland, Krakow=Poland,
        Rotterdam=Netherlands/Holland, Melbourne=Australia, Antwerp=Belgium, Mombasa=Kenya""",
    "What language is spoken in {}?": """
        Brazil=Portuguese, Mexico=Spanish, Austria=German, Egypt=Arabic, Iran=Persian/Farsi,
        Argentina=Spanish, Australia=English, Israel=Hebrew, Monaco=French, Pakistan=Urdu""",
    "Which element has the symbol {}?": """
        O=oxygen, Fe=iron, Au=gold, Ag=silver, Na=sodium, Cu=copper, He=helium, K=potassium,
        Pb=lead, Zn=zinc, Ca=calcium, Sn=tin""",
    "Who wrote {}?": """
        Hamlet=Shakespeare, Oliver Twist=Dickens, Pride and Prejudice=Austen, The Hobbit=Tolkien,
        Animal Farm=Orwell, War and Peace=Tolstoy, Frankenstein=Shelley, Moby-Dick=Melville,
        the Odyssey=Homer, Dracula=Stoker""",
    "What is a baby {} called?": """
        dog=puppy/pup, cat=kitten, sheep=lamb, cow=calf, horse=foal, duck=duckling, lion=cub,
        kangaroo=joey, pig=piglet, frog=tadpole""",
    "What is the opposite of {}?": """
        hot=cold, tall=short, fast=slow, wet=dry, early=late, rich=poor, empty=full, heavy=light,
        young=old, strong=weak, loud=quiet/soft/silent, wide=narrow, buy=sell, push=pull,
        north=south, win=lose/loss, thick=thin, deep=shallow, true=false, day=night""",
    "What is the plural of {}?": """
        child=children, mouse=mice, foot=feet, tooth=teeth, goose=geese, woman=women, leaf=leaves,
        knife=knives, city=cities, wolf=wolves, ox=oxen, box=boxes, potato=potatoes, half=halves""",
    "What is the past tense of {}?": """
        go=went, eat=ate, run=ran, swim=swam, buy=bought, think=thought, write=wrote, sing=sang,
        teach=taught, drink=drank, fly=flew, catch=caught, sleep=slept, break=broke, give=gave,
        speak=spoke""",
    "Which day comes after {}?": """
        Monday=Tuesday, Tuesday=Wednesday, Wednesday=Thursday, Thursday=Friday, Friday=Saturday,
        Saturday=Sunday, Sunday=Monday""",
    "Which month comes after {}?": """
        January=February, February=March, March=April, May=June, June=July, July=August,
        August=September, September=October, October=November, November=December""",
    "How many {}?": """
        days are in a week=7/seven, months are in a year=12/twelve, legs has a spider=8/eight,
        hours are in a day=24, minutes are in an hour=60/sixty, sides has a hexagon=6/six,
        years are in a century=100/hundred, years are in a decade=10/ten,
        letters are in the English alphabet=26, degrees are in a right angle=90/ninety,
        sides has a pentagon=5/five""",
}


class Question(NamedTuple):
    prompt: str
    answers: tuple[str, ...]

    def accepts(self, response: str) -> bool:
        """Whether the response holds one of the answers as a whole word, in any case."""
        words = re.findall(r"\d+(?:[.,]\d+)*|[^\W\d]+", response.casefold())
        return any(answer.casefold() in words for answer in self.answers)


def questions() -> list[Question]:
    worded = []
    for wording, entries in _WORDED.items():
        for entry in entries.split(","):
            subject, answers = entry.strip().split("=")
            worded.append(Question(wording.format(subject), tuple(answers.split("/"))))
    sums = [(f"{a} + {b}", a + b) for a in (4, 7, 12, 25) for b in (3, 6, 9, 14)]
    sums += [(f"{a} - {b}", a - b) for a in (15, 20, 43) for b in (2, 4, 7, 9)]
    sums += [(f"{a} times {b}", a * b) for a in (3, 6, 9) for b in (2, 5, 7, 8)]
    return worded + [Question(f"What is {task}?", (str(result),)) for task, result in sums]
