"""Turn logs into a dataset: python tools/convert.py --help"""

from plain_offline_rl.logs.convert import main

if __name__ == "__main__":
    main()
