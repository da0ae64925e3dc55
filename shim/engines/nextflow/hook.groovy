// Runs inside Nextflow, and notes for each task what Nextflow tells Batch nothing of. notes.py reads that.
//
// The config takes this script's value for aws.batch.platformType, which a user's own config has no reason to set.
// Nextflow reads that before it starts the processes, so this can reach them all, with every selector applied.

import groovy.json.JsonOutput
import java.nio.file.FileSystems
import java.nio.file.Path
import nextflow.Global
import nextflow.exception.ProcessUnrecoverableException

class ShimHook {
    static final String EXECUTOR = 'awsbatch'
    static final String NO_IMAGE = 'conda.invalid/' // packages.py names the same
    static final List ENGINES = ['docker', 'podman', 'sarus', 'shifter', 'singularity', 'apptainer', 'charliecloud']

    def session

    synchronized String install() {
        if (!session && Global.session) {
            session = Global.session
            // It comes before the igniters that start the processes.
            session.addIgniter {
                session.dag.vertices*.process.findAll { it?.executor?.name == EXECUTOR }.each { adapt(it) }
            }
        }
        return 'ec2' // the default
    }

    void adapt(process) {
        Map directives = process.config
        // Wave builds the packages and the module's files into an image.
        boolean hasWave = session.config.navigate('wave.enabled')
        def module = hasWave ? null : moduleOf(process)
        boolean servesConda = !hasWave && session.condaConfig.enabled
        def ownContainer = directives.get('container')
        def ownConda = servesConda ? directives.remove('conda') : null
        def ownCleanup = directives.get('cleanup')
        def hook = this

        // Without a scratch directory, a wrapper for Batch stores no output.
        if (directives.get('scratch')?.toString() == 'false' && !process.executor.isFusionEnabled())
            directives.put('scratch', true)

        // This one is read first, in the thread that has the task at hand, and its value counts for -resume.
        directives.put('container', { ->
            def task = delegate.get('task')
            def image = hook.valueOf(task, ownContainer)
            if (task.get('index') == null) // an array, whose members have their own notes
                return image ?: (servesConda ? NO_IMAGE + 'array' : null)
            def conda = servesConda ? hook.condaOf(hook.valueOf(task, ownConda), image) : null
            def run = process.currentTask.get()
            if (run?.config.is(task))
                task.put('shimStaged', hook.stagedBy(run))
            task.put('shimConda', conda)
            return conda ? NO_IMAGE + hook.digestOf(conda) : image
        })

        // This one is read last, once the task has its work directory.
        directives.put('cleanup', { ->
            def task = delegate.get('task')
            task.get('container')
            def notes = [conda: task.get('shimConda'), staged: task.get('shimStaged') ?: [:], module: module]
            new File(System.getenv('SHIM_NEXTFLOW_NOTES'), "${task.get('hash')}.json").setText(JsonOutput.toJson(notes), 'UTF-8')
            return hook.valueOf(task, ownCleanup)
        })
    }

    // A directive may be a closure over the task's inputs.
    def valueOf(task, directive) {
        task.put('shimDirective', directive)
        return task.get('shimDirective')
    }

    // As on the local executor, a container counts only if an engine is enabled. It also stands in for that machine.
    Map condaOf(directive, image) {
        if (image && (!directive || ENGINES.any { session.config.navigate("${it}.enabled".toString()) }))
            return null
        def settings = session.condaConfig
        return [directive: directive?.toString() ?: '', channels: settings.channels*.toString(), options: settings.createOptions ?: '']
    }

    String digestOf(Map conda) {
        String text = conda.directive
        if (text ==~ /.*\.(ya?ml|txt)/ && !text.contains('://')) {
            if (!new File(text).isFile())
                throw new ProcessUnrecoverableException("The conda file ${text} does not exist. Check the process's `conda`.")
            text = new File(text).text
        }
        return JsonOutput.toJson([text, conda.channels, conda.options]).md5()
    }

    // The inputs that Nextflow copies from this machine, by the address of the copy.
    Map stagedBy(run) {
        def local = run.inputFiles.findAll { it.sourcePath?.fileSystem == FileSystems.default && it.storePath.scheme == 's3' }
        return local.collectEntries { [it.storePath.toUriString(), it.sourcePath.toAbsolutePath().toString()] }
    }

    Map moduleOf(process) {
        def bundle = session.enableModuleBinaries() ? process.moduleBundle : null
        List<Path> bins = bundle?.binDirs
        return bins ? [directory: bundle.root.toString(), bins: bins.collect { bundle.root.relativize(it).toString() }] : null
    }
}

def hook = new ShimHook()
return "${-> hook.install()}"
