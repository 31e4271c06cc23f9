"""Sphinx's settings. The API reference is read from the installed blm."""

import blm

project = "blm"
release = blm.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
myst_heading_anchors = 3  # the same anchors as on a Git host
default_role = "py:obj"
highlight_language = "text"

autodoc_default_options = {"members": True, "inherited-members": "BaseException,str,tuple"}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # the docstrings give the types, with shapes
numpydoc_show_class_members = False  # autodoc lists them

html_theme = "furo"
html_show_copyright = False
