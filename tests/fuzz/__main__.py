import sys

from tests.fuzz.fuzz import play
from tests.support.seeds import main

if __name__ == "__main__":
    sys.exit(main("fuzz", play))
