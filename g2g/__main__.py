import sys

from g2g.cli import main

sys.exit(main())
