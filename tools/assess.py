"""Compare runs from their log alone: python tools/assess.py log.hdf5 runs/first runs/second"""

from plain_offline_rl.assessing.assess import main

if __name__ == "__main__":
    main()
