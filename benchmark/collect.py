"""Roll out a policy, and write its transitions as a dataset: python benchmark/collect.py --help"""

from plain_offline_rl.collecting.collect import main
from plain_offline_rl.streams import escape_unprintable

if __name__ == "__main__":
    escape_unprintable()
    main()
