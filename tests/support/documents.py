"""Makes documents, and reads them as a listener would hear them."""

import zipfile

from fast_tts import read_document, split_segments
from fast_tts.text.segments import Segment, Segmenter

XHTML = (
    '<?xml version="1.0" encoding="{}"?><html xmlns:epub="urn:x"><head><title/></head><body>{}</body></html>'
)


def spoken(path, encoding=None, **options):
    """Segments, and pauses as their seconds."""
    items = Segmenter(300, None).of(read_document(path, encoding, **options))
    return [item.text if isinstance(item, Segment) else item.seconds for item in items]


def words(path, **options):
    return " ".join(split_segments(read_document(path, **options)))


def page(body, encoding="utf-8"):
    return XHTML.format(encoding, body).encode(encoding)


def write_book(path, pages, files=(), items="", metadata="", guide="", encoding="utf-8"):
    """An EPUB. `pages` maps each name in the reading order to its body, its bytes, or None if it is missing."""
    items += "".join(
        f'<item id="{name}" href="{name}" media-type="application/xhtml+xml"/>'
        for name in pages
        if "." in name
    )
    spine = "".join(f'<itemref idref="{name}"/>' for name in pages)
    package = (
        f'<?xml version="1.0" encoding="{encoding}"?><package xmlns="urn:opf" xmlns:dc="urn:dc">'
        f"<metadata>{metadata}</metadata><manifest>{items}</manifest><spine>{spine}</spine>"
        f"<guide>{guide}</guide></package>"
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("META-INF/container.xml", '<container><rootfile full-path="a.opf"/></container>')
        book.writestr("a.opf", package.encode(encoding))
        for name, data in pages.items():
            if data is not None:
                book.writestr(name, page(data) if isinstance(data, str) else data)
        for name, data in dict(files).items():
            book.writestr(name, data)
    return path
