name: utkface
reader: {_target_: relage.data.readers.utkface.read}
root: null   # the directory; by default $RELAGE_DATA/utkface
known_framing: [0.5, 0.325, 1.61]   # fallback crop if no face is detected: center x, center y, side
