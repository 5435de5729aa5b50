"""nnUNetv2_predict, which prints the seconds that it took after its imports."""

import contextlib
import json
import sys
import time

from nnunetv2.inference.predict_from_raw_data import predict_entry_point
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

# It imports its trainers only as it looks for one.
recursive_find_trainer_class_by_name("nnUNetTrainerNoMirroring")
start = time.perf_counter()
with contextlib.redirect_stdout(sys.stderr):
    predict_entry_point()
print(json.dumps({"job_s": time.perf_counter() - start}))
