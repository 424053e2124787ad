"""Self-contained HTML pages. A page's template extends `page.html`, which holds the style."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from nnunetv2_alkunet.core.files import written_whole


def data_uri(content: bytes | str, media_type: str) -> str:
    """`content` as an address that needs no other file."""
    encoded = base64.b64encode(content.encode() if isinstance(content, str) else content)
    return f"data:{media_type};base64,{encoded.decode()}"


def write_page(template: str, file: Path, **values: Any) -> None:
    """Fill in a template of `report/templates`. Every value is escaped."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    page = environment.get_template(template).render(values)
    with written_whole(file) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")
