"""Run scripts x datasets x settings x seeds: python benchmark/sweep.py --suite demo --out runs/demo"""

from plain_offline_rl.streams import escape_unprintable
from plain_offline_rl.sweeping.sweep import main

if __name__ == "__main__":
    escape_unprintable()
    main()
