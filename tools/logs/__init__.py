"""How tools/convert.py turns tables into transitions."""
