"""Sphinx's settings for the manual's site, which scripts/site.sh builds."""

from scanjudge import __version__

project = "scanjudge"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]

myst_heading_anchors = 4
highlight_language = "text"
smartquotes = False  # it would turn the two hyphens of an option into a dash
default_role = "code"  # docstrings put code in single backticks

autodoc_default_options = {"members": True, "exclude-members": "model_config"}
autodoc_member_order = "bysource"
python_maximum_signature_line_length = 90
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"scanjudge {release}"
html_static_path = ["tables.css"]
html_css_files = ["tables.css"]
html_copy_source = False
html_show_copyright = False
html_show_search_summary = False  # summaries are fetched, which a browser forbids a page that was opened as a file


def setup(app):
    from pygments.lexers import TextLexer

    app.add_lexer("csv", TextLexer)
