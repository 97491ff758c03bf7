import sys

from rollick.cli import main

sys.exit(main())
