"""The cleaning of frames for other patients' cards and for exports.

A worker examines a frame once, and its findings are kept. Any process can then blank the frame.
See docs/reference/de-identification.md.
"""
