"""Where the server is and who we are: kubeconfigs, service accounts and credential plugins."""
