"""Turn logs into a dataset: python tools/convert.py --help"""

from plain_offline_rl.logs.convert import main
from plain_offline_rl.streams import escape_unprintable

if __name__ == "__main__":
    escape_unprintable()
    main()
