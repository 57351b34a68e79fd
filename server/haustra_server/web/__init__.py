"""The Flask application that carries the API and the viewer."""
