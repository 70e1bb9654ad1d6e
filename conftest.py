pytest_plugins = ["pytester", "fixtures.published"]
