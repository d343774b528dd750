"""Reads a report as a browser would."""

from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

VOID = {"br", "img", "meta"}


class Page(HTMLParser):
    """Fails on an element that is closed out of order, or not at all."""

    def __init__(self, path):
        super().__init__()
        self.elements, self._open, self._texts = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag not in VOID:
            self._open.append((tag, dict(attributes).get("id")))

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, data):
        if self._open and self._open[-1][0] != "style":
            self._texts.append(({name for _, name in self._open}, data))

    def text(self, within=None):
        """Of the whole page, or of the element with this id."""
        return " ".join(" ".join(text for ids, text in self._texts if within in ids).split())

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]

    def plots(self):
        """The texts in each plot."""
        images = [b64decode(source.partition("base64,")[2]) for source in self.values("src")]
        return [
            [t.text for t in ElementTree.fromstring(svg).findall(".//{*}text")] for svg in images
        ]
