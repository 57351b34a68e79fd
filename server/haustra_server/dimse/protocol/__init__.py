"""The upper layer and its messages (PS3.7 and PS3.8), below any one service."""
