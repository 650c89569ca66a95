import sys

from tests.storm.timed import play
from tests.support.seeds import main

if __name__ == "__main__":
    sys.exit(main("storm", play))
