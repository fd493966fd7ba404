"""Bring a fork up to date: python tools/sync.py mine.py"""

from plain_offline_rl.forking.sync import main

if __name__ == "__main__":
    main()
