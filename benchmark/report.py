"""A sweep's results beside the published ones: python benchmark/report.py runs/demo"""

from plain_offline_rl.reporting.report import main

if __name__ == "__main__":
    main()
