"""What is measured on a frame, with NumPy and OpenCV."""
