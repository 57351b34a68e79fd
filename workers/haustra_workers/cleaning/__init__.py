"""Looking for writing, and for views outside the body. See docs/de-identification.md."""
