# Your reader: data=custom data.reader._target_=MODULE.FUNCTION +data.OPTION=VALUE
name: custom
reader:
  _target_: ???
