import sys

from tests.shadow.calm import play
from tests.support.seeds import main

if __name__ == "__main__":
    sys.exit(main("shadow", play))
