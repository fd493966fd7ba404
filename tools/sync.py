"""Bring a fork up to date: python tools/sync.py mine.py"""

from plain_offline_rl.forking.sync import main
from plain_offline_rl.streams import escape_unprintable

if __name__ == "__main__":
    escape_unprintable()
    main()
