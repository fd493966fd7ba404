"""A sweep's results beside the published ones: python benchmark/report.py runs/demo"""

from plain_offline_rl.reporting.report import main
from plain_offline_rl.streams import escape_unprintable

if __name__ == "__main__":
    escape_unprintable()
    main()
