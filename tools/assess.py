"""Check policies against a log: python tools/assess.py log.hdf5 runs/first runs/second"""

from plain_offline_rl.assessing.assess import main
from plain_offline_rl.streams import escape_unprintable

if __name__ == "__main__":
    escape_unprintable()
    main()
