name: appa_real
reader: {_target_: relage.data.readers.appa_real.read}
root: null   # the directory; by default $RELAGE_DATA/appa_real
label: apparent   # or real
known_framing: [0.5, 0.5, 1.0]   # fallback crop if no face is detected: center x, center y, side
