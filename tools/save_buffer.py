"""Write the buffer of a run of td3.py as a dataset: python tools/save_buffer.py runs/mine --out data.hdf5"""

from plain_offline_rl.collecting.save_buffer import main
from plain_offline_rl.streams import escape_unprintable

if __name__ == "__main__":
    escape_unprintable()
    main()
