"""Looking for writing and for views outside the body. See docs/reference/de-identification.md."""
