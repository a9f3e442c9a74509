from gpugate.doors.cli import main

raise SystemExit(main())
