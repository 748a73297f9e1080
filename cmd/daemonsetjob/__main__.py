from daemonsetjob.main import main

main()
