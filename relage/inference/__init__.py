"""The complete model: serialization, prediction on images, and export."""
