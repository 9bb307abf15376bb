"""Makes full garbage collections less frequent. Entry points import this module before the large libraries."""

import gc

# The number of collections of the middle generation between two full ones. At Python's default of 10, the imports of
# torch and Numba trigger full collections that free almost nothing. The younger generations keep their thresholds.
FULL_COLLECTION_THRESHOLD = 100

gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_THRESHOLD)
