"""Image decoding, face detection and alignment."""
