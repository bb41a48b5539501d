"""Constants that results depend on."""

MAX_AGE = 125  # years
BAND_STARTS = (0, 13, 20, 30, 40, 50, 60)  # the lower bound of each age band, in years
SPLITS = ("train", "valid", "calibration", "test")
MAX_PERSON_REFERENCES = 100
DEFAULT_FPS = 5.0  # the frames to estimate per second of a video
