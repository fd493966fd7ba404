"""Write a checkpoint's policy as ONNX: python tools/export.py runs/mine/last.pt --out policy.onnx"""

from plain_offline_rl.exporting.export import main
from plain_offline_rl.streams import escape_unprintable

if __name__ == "__main__":
    escape_unprintable()
    main()
