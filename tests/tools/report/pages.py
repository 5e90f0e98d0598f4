"""Made-up rows, and reading a page without a browser."""

import random
import re
from xml.etree import ElementTree

import numpy as np

TOPICS = {"home": ["desk", "chair", "lamp"], "sky": ["rain", "snow", "wind"], "spy": ["agent", "secret", "code"]}


def texts_and_labels(n_rows, seed, topics=TOPICS, noise=0.15):
    """Some words come from other topics, and some labels are wrong."""
    rng, everything = random.Random(seed), [word for words in topics.values() for word in words]
    labels = rng.choices(list(topics), k=n_rows)
    texts = [" ".join(["the", *rng.choices(topics[label], k=3), *rng.choices(everything, k=2)]) for label in labels]
    return texts, [rng.choice(list(topics)) if rng.random() < noise else label for label in labels]


def numbered_topics(n_topics):
    return {f"topic-{number:03}": [f"word{number}"] for number in range(n_topics)}


class Page:
    """The body is well-formed XML, so a stray character of markup fails here."""

    def __init__(self, path):
        self.source = path.read_text("utf-8")
        self.body = ElementTree.fromstring(re.search("<body>.*</body>", self.source)[0])

    def parts(self):
        return [element.get("id") for element in self.body.findall(".//*[@id]")]

    def find(self, part, path):
        return self.body.findall(f".//*[@id='{part}']//{path}")

    def texts(self, part, path):
        return list(map(text_of, self.find(part, path)))

    def rows(self, part):
        return [list(map(text_of, row)) for row in self.find(part, "tbody/tr")]

    def words(self):
        return {text_of(title): list(map(text_of, chips)) for title, chips in self.find("words", "tr")}

    def mistaken_rows(self):
        """Counted from 0."""
        remarks = self.texts("mistakes", "span[@class='remark']")
        return [int(remark.split()[-1].replace(",", "")) - 1 for remark in remarks]

    def curve(self, part, kind="s0"):
        """Its points as shares of the axes, whose ends the grid gives."""
        grid = np.vstack(list(map(_points, self.find(part, "polyline[@class='grid']"))))
        x, y = ((_points(self.find(part, f"polyline[@class='{kind}']")[0]) - grid.min(axis=0)) / np.ptp(grid, axis=0)).T
        return np.column_stack([x, 1 - y])


def text_of(element):
    return "".join(element.itertext())


def _points(line):
    return np.array([point.split(",") for point in line.get("points").split()], float)
