"""MPEG-2, H.264 and HEVC video (PS3.5 8.2.5 to 8.2.11), through PyAV."""
