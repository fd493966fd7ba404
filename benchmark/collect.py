"""Roll out a policy, and write its transitions as a dataset: python benchmark/collect.py --help"""

from plain_offline_rl.collecting.collect import main

if __name__ == "__main__":
    main()
