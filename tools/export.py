"""Write a checkpoint's policy as ONNX: python tools/export.py runs/mine/last.pt --out policy.onnx"""

from plain_offline_rl.exporting.export import main

if __name__ == "__main__":
    main()
