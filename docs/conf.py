project = "trioqueue"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_title = project
exclude_patterns = ["examples"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
